# @package _global_
update: {average: episodes}
advantage: {scale: leave_one_out}
