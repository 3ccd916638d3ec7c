_target_: my_loss.soft_hinge
margin: 0.2
softness: 0.05
