"""On which groups does the model fail, by a cue that no edit can move?"""
