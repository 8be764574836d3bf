"""An intervention changes one thing about a sample of images, and asks the model again."""
