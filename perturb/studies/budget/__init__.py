"""What each feature's added noise costs, and how much of it a model can bear."""
