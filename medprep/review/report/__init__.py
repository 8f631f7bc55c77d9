"""`medprep report`: one HTML page on a converted data set, led by what needs attention."""
