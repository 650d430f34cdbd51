{# Declares `place0` and so on: the `depth` indices at the given coordinates, counted from the
   front. If one is out of range, it fails the run and skips what the index was for. #}
{% macro checked_places(at) %}
  {% for a in range(depth) %}
        const {{ indices.held }} given{{ a }} = {{ indices.load(a, *at) }};
    {% if asserts %}
        if (given{{ a }} < -limit{{ a }} || given{{ a }} >= limit{{ a }}) {
            FAIL_ASSERTION;
            {{ "continue" if cpu else "return" }};
        }
    {% endif %}
        const int place{{ a }} = given{{ a }} < 0 ? given{{ a }} + limit{{ a }} : given{{ a }};
  {% endfor %}
{% endmacro %}

{% set places = [] %}
{% for a in range(depth) %}{{ places.append("place%d" % a) or "" }}{% endfor %}
