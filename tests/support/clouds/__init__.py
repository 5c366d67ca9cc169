"""Stand-ins for Bedrock, Vertex AI and Azure OpenAI and their token services, in front of the scripted model."""
