"""The parts that the report's page is built from. They know of HTML, and nothing of images."""
