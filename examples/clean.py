print(sum([10, 20, 30]))
