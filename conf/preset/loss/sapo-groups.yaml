# @package _global_
update: {average: episodes}
