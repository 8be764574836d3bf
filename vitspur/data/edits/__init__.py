"""Edits change one thing about an image: its background, a property such as blur, a mark, or a patch."""
