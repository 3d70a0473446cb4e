<?xml version="1.0" encoding="UTF-8"?>
<Configuration>
  <Appenders>
    <File name="log" fileName="${env:BENCH_HOME}/log">
      <PatternLayout pattern="%d{HH:mm:ss.SSS} %c{1} %m%n"/>
    </File>
  </Appenders>
  <Loggers>
    <Logger name="STDERR" level="info"/>
    <Root level="warn">
      <AppenderRef ref="log"/>
    </Root>
  </Loggers>
</Configuration>
