"""From a net's messages to a DAG of layers: state rules, Splits, shapes, params, gradients."""
