"""Where does the class token's information come from?"""
