# Passes each number on. Like Storm's own Ruby client, it blocks for the task ids of every emit.
require 'fileutils'
require 'json'

def read
  JSON.parse(($stdin.gets("\nend\n") || exit(2)).chomp("\nend\n"))
end

def write(message)
  $stdout.write("#{message.to_json}\nend\n")
  $stdout.flush
end

setup = read
write(pid: Process.pid)
FileUtils.touch(File.join(setup['pidDir'], Process.pid.to_s))

read_ahead = []
loop do
  tuple = read_ahead.shift || read
  next write(command: 'sync') if tuple['stream'] == '__heartbeat'

  write(command: 'emit', tuple: tuple['tuple'].take(1), anchors: [tuple['id']])
  until (message = read).is_a?(Array)
    read_ahead << message
  end
  write(command: 'ack', id: tuple['id'])
end
