"""Which patterns recur in the images, and does moving one move the model's answers?"""
