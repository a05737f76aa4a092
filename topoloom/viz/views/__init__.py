"""What each picture shows. A view reads a plan or runs, and builds a diagram or a canvas."""
