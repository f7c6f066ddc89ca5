# Runs `keyvouch apply` whenever `config` changes. docs/guide/access-as-code.md explains it.

variable "config" {
  description = "What a file for `keyvouch apply` holds: people, groups, roles, clusters and so on."
  type        = any
}

variable "source_name" {
  description = "The source that owns what this module makes. Give each use of it its own."
  type        = string
}

variable "reason" {
  description = "For the audit trail."
  type        = string
  default     = "OpenTofu"
}

variable "adopt" {
  description = "Take over what `config` names, if it was made by hand or by another source."
  type        = bool
  default     = false
}

variable "force" {
  description = "Go ahead despite an empty `config`, a large loss, or the end of the last admin or break-glass key."
  type        = bool
  default     = false
}

resource "terraform_data" "apply" {
  triggers_replace = [var.config, var.source_name, var.adopt]

  provisioner "local-exec" {
    # The values go through the environment, so the shell never reads them as code.
    command = <<-EOT
      printf %s "$CONFIG" | keyvouch apply - --yes --source="$SOURCE" --reason="$REASON" $FLAGS
    EOT
    environment = {
      CONFIG = jsonencode(var.config)
      SOURCE = var.source_name
      REASON = var.reason
      FLAGS  = join(" ", compact([var.adopt ? "--adopt" : "", var.force ? "--force" : ""]))
    }
  }
}
