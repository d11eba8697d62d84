<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
{% for suite in suites %}
<testsuite name="{{ suite.name }}" package="launchprobe" id="{{ loop.index0 }}" timestamp="{{ suite.timestamp }}" hostname="{{ suite.hostname }}" tests="{{ suite.cases | length }}" failures="{{ suite.cases | selectattr("failure") | list | length }}" errors="0" skipped="{{ suite.cases | selectattr("skipped") | list | length }}" time="{{ suite.cases | map(attribute="seconds") | sum | round(3) }}">
<properties/>
  {% for case in suite.cases %}
<testcase classname="{{ suite.name }}" name="{{ case.name }}" time="{{ case.seconds | round(3) }}">
    {% if case.failure %}
<failure type="{{ case.failure }}" message="{{ case.message }}">{{ case.detail }}</failure>
    {% elif case.skipped %}
<skipped message="{{ case.message }}"/>
    {% endif %}
</testcase>
  {% endfor %}
<system-out>{{ suite.summary }}</system-out>
<system-err/>
</testsuite>
{% endfor %}
</testsuites>
