_target_: statewise.advantages.group
scale: deviation
