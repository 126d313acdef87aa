"""A model in forms that other systems read."""
