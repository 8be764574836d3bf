"""Numbers in; tables, pictures and pages out."""
