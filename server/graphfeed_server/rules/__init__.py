"""A store in, the rule of each field out: or else a question for the user."""
