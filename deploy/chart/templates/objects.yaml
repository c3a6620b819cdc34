{{- /* The objects are those of the Kustomize base, which `base` and `guard` link to. */ -}}
{{- $namespace := .Release.Namespace }}
{{- $rbac := ternary "base/namespace-rbac.yaml" "base/cluster-rbac.yaml" .Values.namespaceOnly }}
{{- range $file := concat (list $rbac "base/controller.yaml") (ternary (list "guard/guard.yaml") list .Values.guard) }}
{{- range $text := regexSplit "(?m)^---\\s*$" ($.Files.Get $file) -1 }}
{{- $object := fromYaml $text }}
{{- range $place := append (default list $object.subjects) $object.metadata }}
  {{- if $place.namespace }}{{ $_ := set $place "namespace" $namespace }}{{ end }}
{{- end }}
{{- if eq $object.kind "FlowSchema" }}
  {{- $_ := set (first (first $object.spec.rules).subjects).serviceAccount "namespace" $namespace }}
{{- end }}
{{- if eq $object.kind "Deployment" }}
  {{- $pod := $object.spec.template.spec }}
  {{- $container := first $pod.containers }}
  {{- $confinement := ternary (list (print "--watch-namespace=" $namespace)) list $.Values.namespaceOnly }}
  {{- $_ := set $container "image" (required "no image is published: build and push one, and set image" $.Values.image) }}
  {{- range $flag, $value := dict "image" $.Values.moverImage "bandwidth" $.Values.moverBandwidth }}
    {{- $text := ternary (int64 $value) (default "" $value) (kindIs "float64" $value) | toString }}
    {{- if $text }}{{ $_ := set $container "args" (append $container.args (print "--mover-" $flag "=" $text)) }}{{ end }}
  {{- end }}
  {{- if eq $object.metadata.name "repot" }}
    {{- $_ := set $container "args" (concat $container.args $confinement $.Values.args) }}
    {{- with $.Values.resources }}{{ $_ := set $container "resources" . }}{{ end }}
  {{- end }}
  {{- with $.Values.imagePullSecrets }}{{ $_ := set $pod "imagePullSecrets" . }}{{ end }}
  {{- if not (kindIs "invalid" $.Values.replicas) }}{{ $_ := set $object.spec "replicas" $.Values.replicas }}{{ end }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
