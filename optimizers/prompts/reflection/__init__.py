"""The model that writes instructions: what it is shown, how it is asked, and which replies are refused."""
