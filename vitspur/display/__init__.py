"""Tables, galleries and figures, which checks make and the page and the terminal show."""
