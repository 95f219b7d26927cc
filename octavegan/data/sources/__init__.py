"""The forms that DATA comes in, each as a `Source` of named and labelled images."""
