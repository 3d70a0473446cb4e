<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <property name="fs.AbstractFileSystem.file.impl" value="LocalFiles"/>
  <property name="hadoop.tmp.dir" value="${env.BENCH_HOME}/hadoop"/>
</configuration>
