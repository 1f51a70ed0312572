"""Human motion to a robot's clip.

A file gives a `Skeleton`, which is reduced to a `Performance`: what any humanoid can imitate. A robot is reduced to
a `Figure` with the same landmarks. One least-squares problem over the clip then fits the figure to the performance.
"""
