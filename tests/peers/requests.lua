-- For wrk: sends the requests in the files that its arguments name, in turn, byte for byte.
local requests, turn = {}, 0

function init(paths)
  for place, path in ipairs(paths) do
    requests[place] = assert(io.open(path, "rb")):read("*a")
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary)
  local e = summary.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  print(string.format("%d %d %d", summary.requests, summary.duration, errors))
end
