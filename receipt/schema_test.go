package receipt

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"cagerun/policy"
)

const schemaPath = "../docs/receipt.schema.json"

func TestSchemaAcceptsReceipts(t *testing.T) {
	schema := must(jsonschema.NewCompiler().Compile(schemaPath))
	validate := func(data []byte) error { return schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(data)))) }
	l, receipts := filled(t, 1)
	hash := strings.Repeat("ab", 32)
	snippet, approval := sample(KindCheck), sample(KindApproval)
	snippet.CageOutput, snippet.SourceSHA256 = new(""), hash
	approval.Approves = receipts[0].ID
	approval.Changes = []Change{{Path: "go.sum", Kind: Added, Rule: new(policy.Lockfile), Outcome: Applied, After: &hash}}
	for _, r := range []*Receipt{snippet, approval} {
		check(t, l.Append(r, nil))
		check(t, validate(r.JSON()))
	}
	good := string(receipts[0].JSON())
	check(t, validate([]byte(good)))
	for old, text := range map[string]string{`"BLOCKED"`: `"FINE"`, `"changes":[]`: `"changes":null`, `"run"`: `"approval"`} {
		if validate([]byte(strings.Replace(good, old, text, 1))) == nil {
			t.Errorf("the schema accepts %s for %s", text, old)
		}
	}
}

// A node is as much of a schema as the comparison with the Go types needs.
type node struct {
	Ref        string           `json:"$ref"`
	Defs       map[string]*node `json:"$defs"`
	AnyOf      []*node
	Properties map[string]*node
	Required   []string
	Items      *node
	Enum       []string
}

func TestSchemaMatchesTheTypes(t *testing.T) {
	var root node
	check(t, json.Unmarshal(must(os.ReadFile(schemaPath)), &root))
	values := constants(t, ".", "../policy")
	values["Rule"] = nil
	for _, rule := range policy.Rules() {
		values["Rule"] = append(values["Rule"], string(rule))
	}

	var compare func(path string, typ reflect.Type, n *node)
	compare = func(path string, typ reflect.Type, n *node) {
		for _, option := range n.AnyOf {
			if option.Ref != "" {
				n = option
			}
		}
		if n.Ref != "" {
			n = root.Defs[filepath.Base(n.Ref)]
		}
		switch typ.Kind() {
		case reflect.Pointer:
			compare(path, typ.Elem(), n)
		case reflect.Slice:
			compare(path, typ.Elem(), n.Items)
		case reflect.String:
			sameSet(t, path+" values", values[typ.Name()], slices.DeleteFunc(slices.Clone(n.Enum), func(v string) bool {
				return v == "" || typ.Name() == "string"
			}))
		case reflect.Struct:
			var all, required []string
			for field := range typ.Fields() {
				name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
				if name == "" || name == "-" {
					continue
				}
				all = append(all, name)
				if options == "" || name == "signature" {
					required = append(required, name)
				}
				if child := n.Properties[name]; child != nil {
					compare(path+"."+name, field.Type, child)
				}
			}
			sameSet(t, path+" members", all, slices.Collect(maps.Keys(n.Properties)))
			sameSet(t, path+" required members", required, n.Required)
		}
	}
	compare("receipt", reflect.TypeFor[Receipt](), &root)
}

func sameSet(t *testing.T, what string, code, schema []string) {
	t.Helper()
	if code, schema = slices.Sorted(slices.Values(code)), slices.Sorted(slices.Values(schema)); !slices.Equal(code, schema) {
		t.Errorf("%s differ\n  code:   %q\n  schema: %q", what, code, schema)
	}
}

// constants reads the values of each named string type from the source.
func constants(t *testing.T, dirs ...string) map[string][]string {
	t.Helper()
	values := map[string][]string{}
	for _, dir := range dirs {
		for _, path := range must(filepath.Glob(dir + "/*.go")) {
			for n := range ast.Preorder(must(parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution))) {
				spec, ok := n.(*ast.ValueSpec)
				if !ok || len(spec.Values) != 1 {
					continue
				}
				typ, named := spec.Type.(*ast.Ident)
				if value, ok := spec.Values[0].(*ast.BasicLit); named && ok && value.Kind == token.STRING {
					values[typ.Name] = append(values[typ.Name], must(strconv.Unquote(value.Value)))
				}
			}
		}
	}
	return values
}
