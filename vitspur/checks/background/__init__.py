"""Does the answer change when an object is pasted on another background? (Xiao et al. 2021)"""
