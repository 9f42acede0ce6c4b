import onnxruntime
import torch

from stgraph_kd import export_model
from tests.helpers.graph_models import each_graph_model

close = torch.testing.assert_close


@each_graph_model
def test_the_onnx_file_gives_the_models_logits(build, make_graph, tmp_path):
    graph, model = make_graph(), build().eval()
    model(graph)
    session = onnxruntime.InferenceSession(export_model(model, graph, tmp_path / "model.onnx"))
    graph.x = graph.x + torch.randn_like(graph.x)
    inputs = {"x": graph.x.view(-1, 6, graph.x.size(1)).numpy()}
    if "edge_attr" in graph:
        inputs["edge_attr"] = graph.edge_attr.view(-1, 6, 6, 2).numpy()
    close(torch.from_numpy(session.run(None, inputs)[0]), model(graph).logits, atol=1e-3, rtol=1e-3)
