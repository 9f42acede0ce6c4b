import io

import numpy as np
from PIL import Image

from stgraph_kd.drawing.adjacency_frames import adjacency_png


def test_a_frame_shows_its_own_graph_and_nothing_of_the_last():
    def pixels(adjacency):
        return np.array(Image.open(io.BytesIO(adjacency_png("abc", np.array(adjacency), "title"))))

    flat = [[0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]]
    first = pixels(flat)
    assert (pixels([[0, 0.9, 0.1], [0.5, 0, 0.5], [1, 0, 0]]) != first).any()
    assert (pixels(flat) == first).all()
