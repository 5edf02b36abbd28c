"""Newton's method for any `Problem`, with sparse derivatives by automatic differentiation."""
