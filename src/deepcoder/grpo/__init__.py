"""Online reinforcement learning, with rewards from the judge and problems from the curriculum."""
