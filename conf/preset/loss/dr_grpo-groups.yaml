# @package _global_
update: {average: longest}
advantage: {scale: none}
