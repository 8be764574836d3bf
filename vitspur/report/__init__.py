"""These modules turn numbers into tables, pictures and pages."""
