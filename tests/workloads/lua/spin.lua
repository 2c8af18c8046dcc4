local total = 0
while os.clock() < 0.4 do
  for i = 1, 100000 do total = (total * 31 + i) % 1000003 end
end
