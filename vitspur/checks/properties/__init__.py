"""Does the answer change with a mark, the colour, the blur or the like?"""
