"""Which samples each rank gets at each step. Pure functions of integers and arrays.

A saved state is a place in a plan. So the plan that given settings make must never change between releases.
"""
