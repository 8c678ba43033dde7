"""Direct preference optimization on a passing and a failing reply to one problem."""
