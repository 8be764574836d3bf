"""Does the answer survive a change of the attribute alone?"""
