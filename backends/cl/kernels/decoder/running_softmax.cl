{# What the kernels for attention by query share. Sums of values are kept free of a NaN weight,
   which reaches the result through `total` alone. #}

{# Declares `head`, `query` and the keys `first` to `end` that `index` stands for. #}
{% macro locate(index) %}
const int row = {{ index }}{{ " / splits" if may_split }}, head = row / queries, query = row - head * queries;
  {% if lengths is defined %}
const long length = clamp((long){{ lengths.load("head", "query") }}, 0L, (long)keys + window);
int first = window ? max(length - window, 0L) : 0, end = min(length, (long)keys);
  {% else %}
int first = 0, end = keys;
  {% endif %}
  {% if may_split %}
const int each = max((end - first + splits - 1) / splits, 32);
first += ({{ index }} - row * splits) * each;
end = min(end, first + each);
global float *const own = partial + {{ index }} * {{ columns + 8 }};
  {% endif %}
global const {{ key.stored }} *const head_keys = key + {{ key.index("head", 0, 0) }};
global const {{ value.stored }} *const head_values = value + {{ value.index("head", 0, 0) }};
{% endmacro %}

{# What to subtract from scores whose greatest is `highest`. #}
{% macro base(highest) %}({{ highest }} == -INFINITY ? 0.0f : {{ highest }}){% endmacro %}

{% macro share(total) %}
  {% if undefined == "all" %}({{ total }} > 0.0f ? 1.0f / {{ total }} : 0.0f)
  {% elif undefined == "blind" %}({{ total }} == 0.0f ? 0.0f : 1.0f / {{ total }})
  {% else %}(1.0f / {{ total }})
  {% endif %}
{% endmacro %}
