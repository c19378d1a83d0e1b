from benchmarks.speed import Result, format_table


def test_ratios_are_to_the_fastest_correct_peer():
    results = [
        Result("first", 1.0, {"netfold": 0.02, "onnxruntime": 0.05, "openvino": 0.04}, peak=100),
        Result("second", 2.0, {"netfold": 0.1, "onnxruntime": 0.8}, peak=80),
    ]
    assert format_table(results).splitlines()[2:] == [
        "| first | 1.0 | 20.0 | 50.0 | 40.0 | 2.00 | 50 | 50% |",
        "| second | 2.0 | 100.0 | 800.0 | wrong | 8.00 | 20 | 25% |",
        "| geometric mean |  |  |  |  | 4.00 |  |  |",
    ]


def test_a_wrong_answer_from_netfold_leaves_no_mean():
    results = [Result("first", 1.0, {"openvino": 0.04}, 100), Result("second", 1.0, {"netfold": 1, "openvino": 1}, 100)]
    assert "| geometric mean |  |  |  |  | none |" in format_table(results)
