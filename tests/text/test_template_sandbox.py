from concurrent.futures import ThreadPoolExecutor

import jinja2.sandbox
import pytest

from transformer.text import sandbox

BIG = "{% set big = 'a' * 1000000 %}{% set ns = namespace(x=big) %}"
DOUBLING = ["ns.x + ns.x", "ns.x ~ ns.x", "[ns.x, ns.x]", "(ns.x, ns.x)", "{1: ns.x, 2: ns.x}"]
DOUBLING += ["dict(a=ns.x, b=ns.x)", "'%s%s' % (ns.x, ns.x)", "'{0}{0}'.format(ns.x)"]
ENDLESS = [
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "{% for a in big %}{% for b in big if false %}{% endfor %}{% endfor %}",
    "{% for a in range(99999) %}{{ big }}{% endfor %}",
    "{% set s %}{% for a in range(99999) %}{{ big }}{% endfor %}{% endset %}",
    "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}",
    "{% set ns.x = 3 %}{% for a in range(99) %}{% set ns.x = ns.x * ns.x %}{% endfor %}",
    *(f"{{% for a in range(99) %}}{{% set ns.x = {step} %}}{{% endfor %}}" for step in DOUBLING),
]
HUGE = ["'a b ' * 10**7", "10**10 * [1]", "9 ** (9 ** 9)", "'%9999999999s' % 'a'"]
HUGE += ["'%*s' % (10**10, 'a')", "'{:>9999999999}'.format(1)", "'{:{}}'.format(1, 10**10)"]
HUGE += ["big.replace('a', big)", "big | replace('', big)", "big.join(big)", "big | join(big)"]
HUGE += ["big | map('upper') | join(d=big)", "'a' | indent(10**10)", "[1] | tojson(indent=10**10)"]
HUGE += ["range(999) | map(attribute='x', default=big) | join", "'%9999999999s' | format(1)"]
HUGE += ["big.strip('b' * 1000000 + 'a')", "'%(a)9999999999s' % {'a': 1}"]


def rendered_in_a_thread(source):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(sandbox.render, BIG + source, {"messages": []}).result()


@pytest.mark.parametrize("source", [*ENDLESS, *(f"{{{{ {value} }}}}" for value in HUGE)])
def test_a_template_that_runs_on_is_stopped(monkeypatch, source):
    monkeypatch.setattr(sandbox, "SECONDS", 0.1)
    with pytest.raises(ValueError, match="the limit of"):
        rendered_in_a_thread(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('no system turn') }}", "no system turn"),
        ("{{ 'a'.ljust(10**10) }}", "ljust, which is not supported"),
        ("{{ 'a' | center(10**10) }}", "center"),
        ("{{ lipsum(10**10) }}", "lipsum"),
        ("a" * 300_000, "limit of 200,000"),
    ],
    ids=range(7),
)
def test_what_a_template_may_not_do(source, message):
    with pytest.raises((ValueError, jinja2.TemplateError), match=message):
        rendered_in_a_thread(source)


def test_the_meters_change_no_result():
    source = """
    {%- macro show(x, end='!') %}<{{ x }}{{ caller() if caller }}>{{ end }}{% endmacro %}
    {%- set ns = namespace(n=0) %}{% set a, b = 1, 'two' %}
    {%- for key, value in {'b': [1, 2], 'a': (3,)} | dictsort if key != 'c' %}
      {%- set ns.n = ns.n + value | length * 2 ** 3 % 5 %}{{ loop.cycle('x', 'y') }}
      {{- loop.length }}{{ loop | length }}{{ words | reverse | join('+') }}{{ dict(a=1) }}
      {{- show(key ~ value[::-1], end='-' * 3) }}
    {%- else %}none{% endfor %}
    {%- for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}
    {%- call show(b) %}in{% endcall %}{% filter upper | trim %} {{ missing }}a {% endfilter %}
    {{- words | select('in', ['a', 'b']) | map('upper') | join(', ') }}{{ '-'.join(words) }}
    {{- '%s %03d' % (b, a) }}{{ '{}: {n:>4}'.format(b, n=ns.n) }}{{ 'a\nb' | indent(2, true) }}
    {{- b | replace('t', 'T') }}{{ b.strip('t') }}{{ 1 < a < 3 }}{{ none }}{{ words | first }}"""
    usual = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    variables = {"words": ["a", "c", "b"]}
    assert sandbox.render(source, variables) == usual.from_string(source).render(variables)


def test_what_templates_count_on():
    source = (
        "{% for m in messages %}\n  {% generation %}{{ m | tojson }}{% endgeneration %}"
        "{% break %}{% endfor %}{{ strftime_now('%%') }}"
    )
    assert sandbox.render(source, {"messages": ["<é>", "b"]}) == '"<é>"%'
