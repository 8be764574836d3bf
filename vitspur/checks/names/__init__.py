"""Which words go with each class, or with the model's scores?"""
