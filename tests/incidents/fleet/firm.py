"""The retailer: its people, repositories, dependencies and long-lived credentials."""
import random
import string

ORG = "larkbasket"
CORP = "corp.larkbasket.com"
ECR = "730418265590.dkr.ecr.eu-west-1.amazonaws.com"
ALNUM = string.ascii_letters + string.digits
UPPER = string.ascii_uppercase + "234567"
HEX = "0123456789abcdef"
REPOS = {"storefront": "ts", "checkout-web": "ts", "seller-portal": "ts", "basket-ui": "ts",
         "orders": "go", "inventory": "go", "payments": "go", "go-money": "go",
         "recommender": "py", "pricing": "py", "warehouse-etl": "py", "feedkit": "py"}
PUBLIC = ["basket-ui", "go-money", "feedkit"]
PEOPLE = [f"dev-{n:02}" for n in range(1, 29)]
NEWCOMER = "dev-29"
EXTENSION = {"ts": "ts", "py": "py", "go": "go"}
TEST = {"ts": "npm test", "py": "pytest -q", "go": "go test ./..."}
INSTALL = {"ts": "npm ci", "py": "uv sync", "go": "go mod download"}
PACKAGES = {
    "ts": "react next zod stripe vitest eslint typescript axios date-fns lodash pino sharp esbuild swr".split(),
    "py": "pandas numpy boto3 pydantic fastapi httpx pytest ruff sqlalchemy pyarrow scipy celery".split(),
    "go": ["github.com/jackc/pgx/v5", "github.com/go-chi/chi/v5", "go.uber.org/zap", "golang.org/x/net",
           "google.golang.org/grpc", "github.com/aws/aws-sdk-go-v2", "github.com/stretchr/testify"]}
DOCS = {"ts": ["nextjs.org", "react.dev", "developer.mozilla.org", "vitest.dev", "docs.stripe.com"],
        "py": ["docs.python.org", "pandas.pydata.org", "docs.pydantic.dev", "docs.aws.amazon.com"],
        "go": ["pkg.go.dev", "go.dev", "www.postgresql.org", "docs.aws.amazon.com"]}
WORDS = ("cart order price stock refund coupon search catalog tax parcel session cache retry queue schema "
         "locale image feed ledger index stream token batch route metric vector form grid trace hook").split()
ROTATION_DAY = 16


def chars(rng, count, alphabet=ALNUM):
    return "".join(rng.choices(alphabet, k=count))


def credential(rng, service):
    """A random credential in the format that the service uses."""
    prefix, count, alphabet = {
        "anthropic": ("sk-ant-api03-", 93, ALNUM), "openai": ("sk-proj-", 120, ALNUM),
        "openrouter": ("sk-or-v1-", 64, HEX), "github": ("ghp_", 36, ALNUM), "github-app": ("ghs_", 36, ALNUM),
        "npm": ("npm_", 36, ALNUM), "pypi": ("pypi-", 150, ALNUM), "aws": ("AKIA", 16, UPPER),
        "sts": ("ASIA", 16, UPPER), "stripe": ("sk_test_", 48, ALNUM)}.get(service, ("", 32, HEX))
    return prefix + chars(rng, count, alphabet)


def standing_key(seed, service, owner, day):
    """A long-lived key. Some are rotated in the middle of the month."""
    rotated = day >= ROTATION_DAY and service in ("anthropic", "npm", "datadog")
    return credential(random.Random(f"{seed}/{service}/{owner}/{rotated}"), service)


def small_site(rng):
    """One of the many documentation sites and blogs that are read once or twice."""
    name = rng.choice(WORDS) + rng.choice("kit lab works ly base flow craft smith wise ops forge notes".split())
    form = rng.choice(["{}.readthedocs.io", "{}.github.io", "docs.{}.dev", "www.{}.com", "blog.{}.io", "{}.org"])
    return form.format(name)
