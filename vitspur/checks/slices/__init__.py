"""On which parts of a class does the model do worse?"""
