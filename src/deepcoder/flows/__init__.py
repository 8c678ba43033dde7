"""The order of the stages, and their life as a Prefect flow."""
