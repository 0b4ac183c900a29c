package matchcond

import (
	"fmt"
	"strconv"

	"holdfast.dev/holdfast/api"
	"holdfast.dev/holdfast/internal/managedfields"
	"holdfast.dev/holdfast/mutate/policy"
)

// This file is the CEL form of what the engine's classify, exemption and keepCreateOnly decide.

const (
	celUser      = "request.userInfo.username"
	celManager   = `request.?options.?fieldManager.orValue("")`
	celNamespace = `request.?namespace.orValue("")`
	celOverwrite = "!has(object.metadata.uid)"
	celCreate    = `request.operation == "CREATE"`
	celUpdate    = `request.operation == "UPDATE"`
	celDeleting  = "has(oldObject.metadata.deletionTimestamp)"
)

func celAnnotation(object, key string) string {
	return celSelect(object+".metadata", "annotations", key) + `.orValue("")`
}

func celIgnored(object string) string { return celAnnotation(object, api.IgnoreKey) + ` == "true"` }

// celAnyManager is true if the test holds for an entry m of either version's managedFields, or if there are too many.
func celAnyManager(test string) string {
	const both = "[object, oldObject].map(v, v.metadata.?managedFields.orValue([]))"
	return fmt.Sprintf("%s.exists(all, size(all) > %d || all.exists(m, %s))", both, maxGuard, test)
}

// celOwnsAnnotation tests the entry m for a key that is given as CEL.
func celOwnsAnnotation(key string) string {
	return celSelect("m", "fieldsV1", "f:metadata", "f:annotations") + `[?("f:" + ` + key + `)].hasValue()`
}

var celOwnsLastApplied = celOwnsAnnotation(strconv.Quote(managedfields.LastApplied))

// celInScope is the part of exemption that selectors cannot say.
func (g *generator) celInScope() string {
	inNamespaces := "true"
	if !g.Namespaces.IsZero() {
		inNamespaces = allOf(celNamespace+` != ""`, celMatches(g.Namespaces, celNamespace))
	}
	isOwnUser := fmt.Sprintf("%s == %q", celUser, g.Settings.OwnUser)
	isOwnWrite := allOf(isOwnUser, fmt.Sprintf("%s == %q", celManager, api.Name))
	return allOf(inNamespaces, not(isOwnWrite))
}

// celPreserveGate is true for the writes that Preserve may alter.
func (g *generator) celPreserveGate() string {
	clientSide := allOf(fmt.Sprintf("!fm.startsWith(%q)", managedfields.KubectlPrefix), celOwnsLastApplied)
	applies := allOf(`m.?manager.orValue("") == fm`, anyOf(`m.?operation.orValue("") == "Apply"`, clientSide))
	automated := celBind("fm", celManager, allOf(not("fm in "+celStrings(managedfields.HandEditors)), anyOf(
		celMatches(g.AutomatedUsers, celUser),
		allOf(celStrings(managedfields.DeploymentTools)+".exists(tool, fm.startsWith(tool))",
			fmt.Sprintf("fm != %q", managedfields.Replace)),
		allOf(`fm != ""`, celAnyManager(applies)))))
	return allOf(not(celDeleting), g.celInScope(),
		not(allOf(celIgnored("object"), anyOf(celOverwrite, not(celIgnored("oldObject"))))),
		anyOf(celOverwrite, automated))
}

// celMayBeCreateOnly spares most writes the rest of celCreateOnly.
func celMayBeCreateOnly() string {
	var annotated []string
	for _, key := range policy.CreateOnlyKeys("") {
		annotated = append(annotated, strconv.Quote(key)+" in object.metadata.annotations")
	}
	return allOf("has(object.metadata.annotations)", anyOf(annotated...))
}

// celCreateOnly is true for a create-only write that changes something, unless it is plainly someone else's edit.
func celCreateOnly() string {
	annotated := func(object string) string {
		return object + `.metadata.?annotations[?key].orValue("").matches("^(?i:true)$")`
	}
	owns := allOf(anyOf(`m.?manager.orValue("") == fm`, "fm in "+celStrings(managedfields.KubectlManifestVerbs)),
		anyOf(celOwnsAnnotation("key"), celOwnsLastApplied))
	hidesOwner := celIn("fm", []string{"", managedfields.ClientSideApply})
	mayOwn := celBind("fm", celManager, anyOf(hidesOwner, celAnyManager(owns)))
	binds := anyOf(celOverwrite, not(annotated("oldObject")), mayOwn)
	holds := allOf(annotated("object"), binds)
	const contentDiffers = `[object, oldObject].exists(v, size(v) > %d || ` +
		`v.exists(k, k != "metadata" && k != "status" && %s))`
	changes := []string{fmt.Sprintf(contentDiffers, maxGuard, celDiffers("object[?k]", "oldObject[?k]"))}
	for _, name := range policy.UserMetadata {
		differs := celDiffers(celSelect("object.metadata", name), celSelect("oldObject.metadata", name))
		if name == "finalizers" || name == "ownerReferences" {
			differs = allOf(celOverwrite, differs)
		}
		changes = append(changes, differs)
	}
	keys := fmt.Sprintf("(%s.startsWith(%q) ? %s : %s)", celNamespace, policy.OpenShiftPrefix,
		celStrings(policy.CreateOnlyKeys(policy.OpenShiftPrefix)), celStrings(policy.CreateOnlyKeys("")))
	return allOf(keys+".exists(key, "+holds+")", anyOf(changes...))
}
