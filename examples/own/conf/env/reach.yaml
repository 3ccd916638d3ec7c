_target_: my_envs.TensorReach
