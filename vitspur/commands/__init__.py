"""Each command turns its flags into one call. Only this package prints."""
