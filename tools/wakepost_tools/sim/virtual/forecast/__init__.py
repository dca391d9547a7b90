"""What a run says about battery life and data cost, and which settings would improve them."""
