"""What a row is: its inputs, labels, group, tools and ratings."""
