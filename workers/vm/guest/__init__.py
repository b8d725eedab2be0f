"""The program inside every machine. It outlives the vm worker, and runs each call at most once.

It is started by whatever Python the machine has, so it uses the standard library of 3.9 and nothing else of Perdure.
"""
